from hypothesis import settings

# Each example here is a whole spec, and slow to draw. The long profile is the one for searching.
half_the_examples = settings(max_examples=settings().max_examples // 2)
