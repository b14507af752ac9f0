missing: [] # markers of missing values, such as [-200]
# Detected automatically. Set them if an error message asks for them:
frequency: null
dayfirst: null
decimal: null
encoding: null
