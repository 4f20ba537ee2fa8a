"""The stored functions. This file lets the directory ship in the wheel as `pgdbscan.sql`."""
