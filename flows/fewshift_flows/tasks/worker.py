from fewshift_flows.parameters import _on_worker


def job_on_worker(*given):  # type: ignore  # TEMP: job, workspace = parameters.job_from(job, workspace, deployed)
    return _on_worker(*given)
