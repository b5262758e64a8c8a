"""What every family's convolutions share: one driver, one epilogue and one packer."""
