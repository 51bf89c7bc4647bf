"""From shapes to strides: builds the `Problem` that an engine runs. Launches nothing."""
