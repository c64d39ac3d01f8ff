# What the demo adds to any config, to count its orders.
indexes:
  - {name: demo_shop}
rollups:
  - {name: demo_sales, index: demo_shop, value: total}
