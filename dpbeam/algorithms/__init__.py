"""The methods, as functions of arrays. The Beam job and the in-memory call share them."""
