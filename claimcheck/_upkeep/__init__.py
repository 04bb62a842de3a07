"""What happens to stored payloads besides reading: pages, renewal, deletion and the sweep."""
