"""Launch an agent: split the traffic with a baseline, and measure the agent's lift over it."""
