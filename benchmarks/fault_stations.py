"""Other station files for a virtual rack, and a leak on one of its gates."""

from ruamel.yaml import YAML


def variant(station, name, change=lambda init: None, **gate_keys):
    """A copy of a station file, with ``change`` applied to the conductor's ``init``."""
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False
    content = yaml.load(station)
    init = content["instruments"]["conductor"]["init"]
    change(init)
    for gate in init["gates"].values():
        gate.update(gate_keys)
    yaml.dump(content, station.with_name(name))
    return station.with_name(name)


def station_of_one_gate(station, gate):
    """The station of a sample that has only this gate, with its leak and the fridge."""

    def narrow(init):
        init["sample"] = f"the sample on {gate}"
        init["gates"] = {gate: init["gates"][gate]}
        init["interlocks"] = {name: init["interlocks"][name] for name in ("fridge", f"leak_{gate}")}
        init.pop("differences", None)

    return variant(station, f"{gate}.yaml", narrow)


def leak_on(rack, gate):
    """Let one gate leak 10 nA; or none."""
    sample = rack.sample

    def leakage(column):
        is_leaking = rack.options.gate_names[column] == gate
        return type(sample).leakage(sample, column) + (1e-8 if is_leaking else 0.0)

    sample.leakage = leakage
