# result.json still holds the curves.
