"""What a history is: the order of one person's rows, their times, and the steps between them."""
