"""A model, problems and methods in, tables out: the one way in which training, the Callback and analysis measure."""
