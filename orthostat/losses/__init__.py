"""Each loss asks for its nuisances and turns their predictions into a risk. None of them optimizes."""
