"""The routes: each offers candidates for the steps that it takes, with an estimate of their time."""
