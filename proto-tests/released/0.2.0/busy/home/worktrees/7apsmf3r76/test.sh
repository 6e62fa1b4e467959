test -s feature
