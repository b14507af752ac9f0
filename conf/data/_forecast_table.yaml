aggregate: null # sum, mean or last: aggregates the rows of one series and period at data.frequency
absent: null # the value of a date without a row: zero (such as no sales) or missing
