"""The networks that propose and describe regions."""
