"""What an episode's chats, endpoints and sandboxes share in one dispatch: model requests, limits and clock."""
