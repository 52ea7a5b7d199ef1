test "$(plus 2 3)" = 5
