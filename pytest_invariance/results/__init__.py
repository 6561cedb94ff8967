"""What a run found, as plain JSON. Renderers read nothing else."""
