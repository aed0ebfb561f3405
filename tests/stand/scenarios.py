SCENARIOS={}
def run_scenarios(a,b): pass
