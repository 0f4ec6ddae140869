"""Translation from and to other toolkits. Each imports its toolkit only when it is called."""
