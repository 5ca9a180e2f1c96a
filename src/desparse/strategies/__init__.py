"""How the sites are combined, for any loss."""
