"""DataModules: they read files, split the examples and yield scaled batches. base.py defines their contract."""
