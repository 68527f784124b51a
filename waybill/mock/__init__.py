"""`waybill mock`: an A2A agent that plays a script, which is written by hand or made from a recorded task."""
