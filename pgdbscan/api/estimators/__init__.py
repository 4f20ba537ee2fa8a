"""scikit-learn estimators for arrays, DataFrames and GeoDataFrames."""
