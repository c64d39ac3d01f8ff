# CloudEvents 1.0 as JSON, in structured mode; by HTTP also as a batch. Binary mode, with its ce- headers, is not read.
# id, time and type already have the right names. An id is unique only within its source, so two sources that may give
# one user the same id at the same time need a prefix in it.
events:
  fields:
    user_id: [data.user_id, subject]
indexes:
  - {name: order, field: data.order_id}
