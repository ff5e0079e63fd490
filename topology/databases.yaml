# A PostgreSQL table and a MariaDB table, each captured by Debezium and written by SQL. See docs/two-databases.md.
name: databases

systems:
  shop:
    format: debezium
    debezium: {replica_identity: full}
    writes: shop.writes
    deliver:
      sql: {url: "${SHOP_URL:-postgresql://echoless@localhost/shop}"}
  erp:
    format: debezium
    writes: erp.writes
    deliver:
      sql: {url: "${ERP_URL:-mariadb://echoless@localhost/erp}"}

entities:
  customer:
    delete_by: [shop, erp]
    systems:
      shop: {changes: shop.public.customers, deliver: {sql: {table: customers}}}
      erp: {changes: erp.erp.kunden, deliver: {sql: {table: kunden}}}
    fields:
      email:
        type: email
        stored: {erp: {path: mail}}
      name:
        type: text
        conflict: {prefer: [shop, erp]}
        stored: {erp: {path: name1, max_length: 20}}
      credit:
        type: decimal
        stored: {shop: {scale: 4}, erp: {path: kredit, scale: 2}}
      renews_at:
        type: datetime
        stored: {erp: {path: termin, timezone: Europe/Berlin, time_precision: second}}
