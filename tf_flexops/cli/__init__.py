"""The work behind the `flexops` command. It needs the extra `[cli]`."""
