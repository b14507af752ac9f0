task: null # classification, regression or multilabel; null infers it from the targets
missing: [] # markers of missing values in addition to an empty cell and ?, such as [-200]
# Detected automatically. Set them if an error message asks for them:
dayfirst: null
decimal: null
encoding: null
