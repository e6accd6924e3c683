name: q
