# One month's rows, released once. MONTH comes from the environment, as 2027-01.
command: synthesize
input: visits/month=${MONTH}/
output: releases/${MONTH}/
output-format: parquet
save-model: models/${MONTH}.json
epsilon: 1
run-id: ${MONTH}

# People come back, so the months add up. This cap has room for a year of them.
budget-file: budget.json
max-epsilon: 4
