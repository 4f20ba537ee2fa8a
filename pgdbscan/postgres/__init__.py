"""PostgreSQL access: sessions, snapshots, the plan, readers, the label writer and the installer."""
