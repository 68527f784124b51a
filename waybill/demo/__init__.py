"""`waybill demo`: a buyer asks two suppliers for a quote through a real gateway."""
