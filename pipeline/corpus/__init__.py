"""Reading dialogue files, in EmpatheticDialogues' layout or a user's, into `utterances`."""
