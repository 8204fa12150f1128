"""Our policies, one to a module. Every module here is imported, so a new policy needs only its own file."""
