"""From what the user wrote to IR. Every error in a call is found here."""
