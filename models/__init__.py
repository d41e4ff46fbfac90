"""Networks and their layers. They know only tensors, with points channels-last."""
