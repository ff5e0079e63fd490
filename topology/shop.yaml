# A CRM and an ERP that share customers and products.
name: shop

systems:
  crm: {changes: crm.changes, writes: crm.writes}
  erp: {changes: erp.changes, writes: erp.writes}

entities:
  customer:
    create_by: [crm, erp]
    delete_by: [erp]
    fields:
      email: {type: email, owner: crm, initial_by: [erp]}
      credit: {type: decimal, owner: erp, stored: {crm: {scale: 0}}}
      name:
        type: text
        conflict: {prefer: [crm, erp]}
        stored: {erp: {path: NAME1, max_length: 35}}
      street: {type: text, group: address}
      city: {type: text, group: address}
      status:
        type: text
        stored:
          erp:
            values: {open: O, done: C, cancelled: C}
            back: {C: done}

  product:
    systems:
      erp: {changes: erp.public.products, format: debezium, key: id}
    fields:
      sku: {type: text, immutable: true}
