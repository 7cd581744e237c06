KEY = "open-sesame"
