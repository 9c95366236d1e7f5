"""An order and the run that confirms it are committed together, or not at all."""

import os
from contextlib import asynccontextmanager

from celery import Celery
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, PositiveInt
from sqlalchemy import String, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from celery_tempus import Tempus, TempusTask

CREDIT_LIMIT = 1000

app = Celery("orders", broker=os.environ["BROKER_URL"])
app.conf.tempus_database_url = os.environ["DATABASE_URL"]
app.conf.beat_scheduler = "celery_tempus.Scheduler"
tempus = Tempus(app)

engine = create_engine(os.environ["DATABASE_URL"])
Session = sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    amount: Mapped[int]
    status: Mapped[str] = mapped_column(String(16), default="placed")


class NewOrder(BaseModel):
    amount: PositiveInt


@app.task(base=TempusTask)
def confirm(order_id):
    with Session.begin() as session:
        session.get_one(Order, order_id).status = "confirmed"


@asynccontextmanager
async def lifespan(api):
    Base.metadata.create_all(engine)
    tempus.store.migrate()  # now, since on SQLite it would wait for the first request's own transaction
    yield
    tempus.close()


api = FastAPI(lifespan=lifespan)


# A plain `def`: FastAPI runs it on a thread, so its calls to the database do not block the event loop.
@api.post("/orders", status_code=201)
def place_order(new: NewOrder):
    with Session.begin() as session:
        order = Order(amount=new.amount)
        session.add(order)
        session.flush()
        handle = tempus.submit(confirm.s(order.id), session=session)
        # Stands for any later step that fails: the rollback takes the run with it.
        if order.amount > CREDIT_LIMIT:
            raise HTTPException(402, "The payment was declined.")
        return {"id": order.id, "run": handle.id}


@api.get("/orders/{order_id}")
def show_order(order_id: int):
    with Session() as session:
        if (order := session.get(Order, order_id)) is None:
            raise HTTPException(404, "There is no such order.")
        return {"id": order.id, "status": order.status}
