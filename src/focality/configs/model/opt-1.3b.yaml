name: facebook/opt-1.3b
