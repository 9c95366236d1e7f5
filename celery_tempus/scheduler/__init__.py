"""What runs inside `celery beat`.

Start at beat.py, the class that `-S` names. It steps the loop in replica.py, which gets due runs from
batch_fetcher.py and publishes them with dispatch.py. membership.py registers this beat among the others.
maintenance.py runs the background work: lost runs, resending, alerts and pruning.
"""
