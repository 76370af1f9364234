"""The one way in which a store forgets: rewriting its history, here and in every clone."""
