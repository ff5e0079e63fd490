# The two simulated systems of `echoless demo`. Each keeps a lossy copy of some of the other's values.
name: echoless-demo
partitions: 4

systems:
  crm: {changes: echoless-demo.crm.changes, writes: echoless-demo.crm.writes}
  erp: {changes: echoless-demo.erp.changes, writes: echoless-demo.erp.writes}

entities:
  customer:
    fields:
      name: {type: text, stored: {erp: {path: NAME1, max_length: 20}}}
      city: {type: text, stored: {erp: {path: ORT01}}}
      credit: {type: decimal, stored: {crm: {scale: 0}}}
      next_call: {type: datetime, stored: {erp: {timezone: Europe/Prague, time_precision: minute}}}
