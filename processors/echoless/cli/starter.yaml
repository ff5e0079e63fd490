name: shop                  # the prefix of Echoless's own topics

systems:                    # where each system reports changes, and where it takes writes
  crm: {changes: crm.changes, writes: crm.writes}
  erp: {changes: erp.changes, writes: erp.writes}

entities:
  customer:
    delete_by: [erp]        # a delete from any other system waits for a person
    fields:                 # fields that are not listed are ignored
      email: {type: email, owner: crm}
      credit: {type: decimal, owner: erp}
      phone: {type: phone}  # no owner: both may edit it, and competing edits wait for a person
      name:
        type: text
        conflict: {prefer: [crm, erp]}
        stored:
          erp: {max_length: 35}   # so the ERP's shortened copy never travels back
