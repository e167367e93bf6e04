CITIES = ["Zürich", "Lima"]
