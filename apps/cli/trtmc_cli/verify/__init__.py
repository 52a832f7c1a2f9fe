"""`trtmc verify`: a bundle against the libraries that its checkpoint was made for."""
