"""What `dpbeam.privacyhistos` is made of: columns combined by their digits, and noised."""
