"""What the posteriors that are made of networks share."""
