"""How a batch is taken on a rack: by stepping or by flying, and despite charge jumps."""
