"""Is one policy better than another, and how much hidden bias would change that?"""
