"""Maps and charts. The modules that draw import the libraries of the plot extra, so they are imported lazily."""
