# The timed jobs protect each trip, and not each taxi. So taxi_id stands for nobody.
columns:
  taxi_id: category
