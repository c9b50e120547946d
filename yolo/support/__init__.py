"""What every package needs: errors, files and their ownership, threads, tables and pages."""
